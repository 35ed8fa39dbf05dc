# Gives pod N the name kernelwire-N.kernelwire-replicas, by which the proxy finds it.
apiVersion: v1
kind: Service
metadata:
  name: kernelwire-replicas
spec:
  clusterIP: None
  # The proxy checks health itself, and a missing name would linger in DNS caches.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: kernelwire
  ports:
    - name: grpc
      port: 50051
    - name: metrics
      port: 9090
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kernelwire
spec:
  # No fewer than haproxy.cfg lists for sessions. Further ones take stateless calls only.
  replicas: 3
  serviceName: kernelwire-replicas
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: kernelwire
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kernelwire
    spec:
      automountServiceAccountToken: false
      # The server reads its flags from KERNELWIRE_* variables, and so named are a Service's links.
      enableServiceLinks: false
      # Longer than the server's --shutdown-grace.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: kernelwire
      containers:
        - name: server
          image: kernelwire
          args:
            - --token-file=/etc/kernelwire/tokens
            - --metrics-listen=0.0.0.0:9090
            - --shm-socket=off
          ports:
            - name: grpc
              containerPort: 50051
            - name: metrics
              containerPort: 9090
          # The server runs a thread for each CPU of the limit, and keeps half the memory for tensors.
          resources:
            requests:
              cpu: "2"
              memory: 4Gi
            limits:
              cpu: "2"
              memory: 4Gi
          startupProbe:
            grpc:
              port: 50051
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            grpc:
              port: 50051
            periodSeconds: 5
            timeoutSeconds: 5
          # Slow to judge, since a restart loses the sessions that aren't durable.
          livenessProbe:
            grpc:
              port: 50051
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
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
        - name: scratch
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kernelwire
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: kernelwire
