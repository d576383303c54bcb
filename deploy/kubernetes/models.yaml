# The model folder. The training job mounts it to run `fwfm publish`; every replica reads it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fwfm-models
  labels:
    app.kubernetes.io/name: fwfm
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 20Gi
