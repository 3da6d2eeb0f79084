# Serves one output from S3. docs/serving.md explains the probes and the stop.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ranker
spec:
  replicas: 2
  selector:
    matchLabels: {app: ranker}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app: ranker}
    spec:
      # The pause before the signal, and then 30 seconds for the requests under way.
      terminationGracePeriodSeconds: 50
      containers:
        - name: cellmill
          image: cellmill:0.1.0
          args:
            - s3://models/ranker
            - --file_system_poll_wait_seconds=10
            - --workers=2
            - --log_format=json
          ports:
            - {name: rest, containerPort: 8501}
            - {name: grpc, containerPort: 8500}
          resources:
            requests: {cpu: "2", memory: 1Gi}  # a core for each worker
            limits: {memory: 2Gi}
          startupProbe:  # the ports open once the model is loaded
            httpGet: {path: /healthz, port: rest}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: rest}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: rest}
            timeoutSeconds: 5
          lifecycle:
            preStop:  # the Service goes on sending requests for a moment
              exec: {command: [sleep, "10"]}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: ranker
spec:
  selector: {app: ranker}
  ports:
    - {name: rest, port: 8501, targetPort: rest}
    - {name: grpc, port: 8500, targetPort: grpc, appProtocol: kubernetes.io/h2c}
