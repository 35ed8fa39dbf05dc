# kubectl create secret generic kernelwire-tokens --from-file=tokens=FILE
# kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - kubernetes/replicas.yaml
  - kubernetes/proxy.yaml

# Its name carries a hash, so editing the file restarts the proxies.
configMapGenerator:
  - name: kernelwire-proxy
    files: [haproxy.cfg]

# Point this at the registry to which you pushed the image.
images:
  - name: kernelwire
    newName: registry.example.com/kernelwire
    newTag: latest
