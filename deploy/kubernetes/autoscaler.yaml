apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: fwfm
  labels:
    app.kubernetes.io/name: fwfm
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: fwfm
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 50 # either of two replicas can then carry the whole load
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
