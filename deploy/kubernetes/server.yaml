# It needs the Secrets skyplan-tls and skyplan-server. docs/deploying.md says how to make them.
apiVersion: v1
kind: Service
metadata:
  name: skyplan
spec:
  type: LoadBalancer
  # Limits on requests go by the client's own address.
  externalTrafficPolicy: Local
  selector: {app.kubernetes.io/name: skyplan}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: skyplan
spec:
  serviceName: skyplan
  # More than one needs SKYPLAN_DATABASE_URL.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: skyplan}
  template:
    metadata:
      labels: {app.kubernetes.io/name: skyplan}
    spec:
      # Each workspace brings its own credentials.
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pod's first process then collects the programs that runners leave behind.
      shareProcessNamespace: true
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: skyplan
          args: [server, start, --host, 0.0.0.0, --port, "8443"]
          env:
            - {name: SKYPLAN_SERVER_DATA, value: /data/server}
            - {name: SKYPLAN_SERVER_TLS_CERT, value: /tls/tls.crt}
            - {name: SKYPLAN_SERVER_TLS_KEY, value: /tls/tls.key}
          envFrom:
            - secretRef: {name: skyplan-server}
          ports:
            - {name: https, containerPort: 8443}
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tls, secret: {secretName: skyplan-tls}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
