# Trains one model on four machines. The first pod writes the bundle; if any pod fails, the Job does.
# The number of pods stands in three places: completions, parallelism and --nnodes.
apiVersion: batch/v1
kind: Job
metadata:
  name: fwfm-train
  labels:
    app.kubernetes.io/name: fwfm-train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 0 # a new pod could not join the others midway
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fwfm-train
    spec:
      subdomain: fwfm-train
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: train
          image: fwfm-training
          command:
            - torchrun
            - --nnodes=4
            - --nproc-per-node=1
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --master-addr=fwfm-train-0.fwfm-train
            - --master-port=29500
            - -m
            - fwfm
            - train
            - /logs
            - --workers=8
            - --out=/bundles/$(RUN)
          env:
            - name: RUN # a bundle is never overwritten, so each run needs a name of its own
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            - name: GLOO_SOCKET_IFNAME
              value: eth0
          resources:
            requests:
              cpu: "8"
              memory: 16Gi
              ephemeral-storage: 100Gi
            limits:
              memory: 16Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: logs
              mountPath: /logs
              readOnly: true
            - name: bundles
              mountPath: /bundles
            - name: scratch
              mountPath: /tmp
      volumes:
        # Both claims are yours to provide, and every pod mounts them.
        - name: logs
          persistentVolumeClaim:
            claimName: fwfm-logs
            readOnly: true
        - name: bundles
          persistentVolumeClaim:
            claimName: fwfm-bundles
        - name: scratch
          emptyDir:
            sizeLimit: 100Gi
