# A starting point for kubernetes.executor.podTemplateFile. gpudeck adds the name, the arguments, the token and the GPUs.
apiVersion: v1
kind: Pod
spec:
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  containers:
    - name: executor
      image: example.org/ml/train:1
      volumeMounts:
        # PyTorch's data loaders need more shared memory than a container's default of 64 MiB.
        - {name: shared-memory, mountPath: /dev/shm}
  volumes:
    - {name: shared-memory, emptyDir: {medium: Memory}}
