# docs/install.md says how to make the Secret and the image that these need.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - policy.yaml
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
images:
  - name: headgate
    newName: headgate # where you pushed it
    newTag: v0.1.0
