apiVersion: apps/v1
kind: Deployment
metadata:
  name: fwfm
  labels:
    app.kubernetes.io/name: fwfm
spec:
  # No `replicas`: the autoscaler owns it, and each apply would reset it.
  selector:
    matchLabels:
      app.kubernetes.io/name: fwfm
  minReadySeconds: 5
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 25%
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fwfm
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: fwfm
      containers:
        - name: fwfm
          image: fwfm
          command: [fwfm, serve, /models]
          env:
            # One worker for each requested core. A CPU limit would add throttling to the tail latency.
            - name: FWFM_WORKERS
              valueFrom:
                resourceFieldRef:
                  resource: requests.cpu
                  divisor: "1"
            # Endpoints and load balancers take some seconds to forget a stopping pod.
            - name: FWFM_GRACE_SECONDS
              value: "15"
            - name: FWFM_API_KEY
              valueFrom:
                secretKeyRef:
                  name: fwfm
                  key: api-key
                  optional: true
          ports:
            - name: http
              containerPort: 8000
          resources:
            requests:
              cpu: "2"
              memory: 2Gi
              ephemeral-storage: 4Gi
            limits:
              memory: 2Gi
          startupProbe:
            httpGet:
              path: /health/ready
              port: http
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet:
              path: /health/ready
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet:
              path: /health/live
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: models
              mountPath: /models
              readOnly: true
            - name: scratch
              mountPath: /tmp
      volumes:
        - name: models
          persistentVolumeClaim:
            claimName: fwfm-models
            readOnly: true
        # Private copies of three versions: the live one, the canary, and one being loaded.
        - name: scratch
          emptyDir:
            sizeLimit: 4Gi
