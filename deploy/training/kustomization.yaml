apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - job.yaml
  - service.yaml
  - network-policy.yaml

# Point this at the image that you built and pushed.
images:
  - name: fwfm-training
    newName: localhost/fwfm-training
    newTag: 0.2.0
