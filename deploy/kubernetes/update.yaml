# Every hour, teaches the live version the log files that it has not learnt, and publishes the result.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: fwfm-update
  labels:
    app.kubernetes.io/name: fwfm-update
spec:
  schedule: "10 * * * *" # by when the last hour's log has arrived
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3000 # a run that is missed for longer leaves its files to the next
  jobTemplate:
    spec:
      activeDeadlineSeconds: 3300
      backoffLimit: 1
      template:
        metadata:
          labels:
            app.kubernetes.io/name: fwfm-update # not `fwfm`, or the Service would send it requests
        spec:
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
            - name: update
              image: fwfm-training
              command:
                - bash
                - -euo
                - pipefail
                - -c
                - |
                  # Publishing would be refused during a hold, and would end a canary.
                  status=$(fwfm status "$MODELS")
                  if grep -E '^(held|canary)' <<< "$status"; then
                    echo "not updating until that ends"
                    exit
                  fi

                  work=$(mktemp -d)
                  trap 'rm -rf "$work"' EXIT
                  # Hidden and temporary names, and files changed in the last minute, may be unfinished.
                  find -L "$LOGS" -mindepth 1 \( -name '[._]*' -o -name '*.tmp' -o -name '*.partial' \) -prune \
                    -o -type f -size +0 -mmin +1 -mmin "-$LOOKBACK_MINUTES" -print0 | sort -z > "$work/files"
                  mapfile -d '' files < "$work/files"
                  if [ "${#files[@]}" = 0 ]; then
                    echo "$LOGS has no file from the last $LOOKBACK_MINUTES minutes" >&2
                    exit 1
                  fi

                  fwfm update "$MODELS" "${files[@]}" --skip-learnt --out "$work/bundle"
                  if [ -d "$work/bundle" ]; then
                    fwfm publish "$work/bundle" "$MODELS" --keep "$KEEP"
                  fi
              env:
                - name: MODELS
                  value: /models
                - name: LOGS
                  value: /logs
                - name: LOOKBACK_MINUTES # older files are not read, learnt or not
                  value: "1440"
                - name: KEEP
                  value: "24"
              resources:
                requests:
                  cpu: "2"
                  memory: 4Gi
                  ephemeral-storage: 10Gi
                limits:
                  memory: 4Gi
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
              volumeMounts:
                - name: models
                  mountPath: /models
                - name: logs
                  mountPath: /logs
                  readOnly: true
                - name: scratch
                  mountPath: /tmp
          volumes:
            - name: models
              persistentVolumeClaim:
                claimName: fwfm-models
            # Yours to provide: wherever the ad servers' click logs arrive.
            - name: logs
              persistentVolumeClaim:
                claimName: fwfm-logs
                readOnly: true
            - name: scratch
              emptyDir:
                sizeLimit: 10Gi
