# A starting point for kubernetes.executor.podTemplateFile. gpudeck adds the name, the command, the token, the GPUs,
# a toleration of their taint, and shared memory.
apiVersion: v1
kind: Pod
spec:
  containers:
    - name: executor
      image: example.org/ml/train:1
      resources:
        requests: {cpu: 8, memory: 32Gi}
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - {name: data, persistentVolumeClaim: {claimName: datasets}}
