apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - service.yaml
  - models.yaml
  - update.yaml # needs click logs in a claim named fwfm-logs; leave it out to update elsewhere
  - autoscaler.yaml
  - disruption-budget.yaml
  - service-monitor.yaml # needs the Prometheus Operator; leave it out otherwise

# Point these at the images that you built and pushed. The names are local ones so that nothing is pulled from a stranger.
images:
  - name: fwfm
    newName: localhost/fwfm
    newTag: 0.2.0
  - name: fwfm-training
    newName: localhost/fwfm-training
    newTag: 0.2.0
