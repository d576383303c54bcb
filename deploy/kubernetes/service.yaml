apiVersion: v1
kind: Service
metadata:
  name: fwfm
  labels:
    app.kubernetes.io/name: fwfm
spec:
  selector:
    app.kubernetes.io/name: fwfm
  ports:
    - name: http
      port: 80
      targetPort: http
