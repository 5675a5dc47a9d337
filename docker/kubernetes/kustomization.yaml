# kubectl apply -k docker/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, autoscaler.yaml, disruption-budget.yaml]
images:
  - name: q8d
    newName: registry.example.com/q8d  # where you pushed the image
    newTag: 0.2.0
