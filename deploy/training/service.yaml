# Gives each pod of the Job a name, such as fwfm-train-0.fwfm-train.
apiVersion: v1
kind: Service
metadata:
  name: fwfm-train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: fwfm-train
