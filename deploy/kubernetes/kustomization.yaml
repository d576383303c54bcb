apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - service.yaml
  - models.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
  - service-monitor.yaml # needs the Prometheus Operator; leave it out otherwise

# Point this at the image that you built and pushed. The name is a local one so that nothing is pulled from a stranger.
images:
  - name: fwfm
    newName: localhost/fwfm
    newTag: 0.1.0
