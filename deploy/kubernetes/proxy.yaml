# Clients connect to kernelwire:50051.
apiVersion: v1
kind: Service
metadata:
  name: kernelwire
spec:
  selector:
    app.kubernetes.io/name: kernelwire-proxy
  ports:
    - name: grpc
      port: 50051
---
# Proxies keep no state, and all send a session to the same replica.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kernelwire-proxy
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: kernelwire-proxy
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kernelwire-proxy
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 99
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: kernelwire-proxy
      containers:
        - name: haproxy
          image: haproxy:2.6
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            # In full, since HAProxy doesn't use search domains.
            - name: REPLICAS
              value: kernelwire-replicas.$(NAMESPACE).svc.cluster.local
          ports:
            - name: grpc
              containerPort: 50051
          resources:
            requests:
              cpu: "1"
              memory: 1Gi
            limits:
              memory: 1Gi
          readinessProbe:
            tcpSocket:
              port: grpc
            initialDelaySeconds: 2
            periodSeconds: 5
          livenessProbe:
            tcpSocket:
              port: grpc
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /usr/local/etc/haproxy
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: kernelwire-proxy
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kernelwire-proxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: kernelwire-proxy
