apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fwfm
  labels:
    app.kubernetes.io/name: fwfm
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: fwfm
