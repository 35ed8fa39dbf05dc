# A runtime for KServe. docs/deployment.md has the InferenceService that uses it.
#
# kubectl create secret generic kernelwire-tokens --from-file=tokens=FILE
# kubectl apply -f deploy/kserve.yaml
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: kernelwire
spec:
  annotations:
    prometheus.kserve.io/port: "9090"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - name: kernelwire
      autoSelect: true
  protocolVersions: [grpc-v2]
  containers:
    - name: kserve-container
      # Point this at the registry to which you pushed the image.
      image: registry.example.com/kernelwire:latest
      args:
        # KServe puts the files of `storageUri` there.
        - --functions=/mnt/models
        - --token-file=/etc/kernelwire/tokens
        - --metrics-listen=0.0.0.0:9090
      ports:
        # By this name, Knative and Istio take it for gRPC.
        - name: h2c
          containerPort: 50051
          protocol: TCP
      # The server runs a thread for each CPU of the limit, and keeps half the memory for tensors.
      resources:
        requests:
          cpu: "2"
          memory: 4Gi
        limits:
          cpu: "2"
          memory: 4Gi
      # It listens only once it has loaded its models.
      readinessProbe:
        tcpSocket:
          port: 50051
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      volumeMounts:
        - name: state
          mountPath: /var/lib/kernelwire
        - name: tokens
          mountPath: /etc/kernelwire
          readOnly: true
        - name: scratch
          mountPath: /tmp
  volumes:
    - name: tokens
      secret:
        secretName: kernelwire-tokens
    - name: state
      emptyDir: {}
    - name: scratch
      emptyDir: {}
