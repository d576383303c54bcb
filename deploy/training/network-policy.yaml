# torch.distributed trusts whatever connects to it, so only the Job's own pods may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fwfm-train
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: fwfm-train
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: fwfm-train
