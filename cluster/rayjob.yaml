# A search on Kubernetes. It needs KubeRay 1.5.1 or later. It fits KubeRay's schema, and has NOT been run.
#
#     kubectl apply -f cluster/rayjob.yaml
#
# It also needs a ReadWriteMany claim that holds the space and the data, and an image with nas-altcalc, ray[default]
# and wget, by which KubeRay 1.5 probes a pod.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: nas-altcalc
spec:
  # The cluster starts with no GPU node, so the search is told to wait, and that a trial needs a GPU.
  entrypoint: >-
    nas-altcalc search /shared/space.yaml --out /shared/runs/mine --wait --set resources.gpus_per_trial=1
  backoffLimit: 3 # each retry is a new cluster, on which the search resumes
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0" # as in the image
    authOptions: {mode: token} # without a token, the head of Ray 2.61 does not start
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # the head runs the driver, and no trial
        disable-usage-stats: "true"
      template:
        spec:
          containers:
            - name: ray-head
              image: &image registry.example.com/nas-altcalc:latest
              env: &env
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
          volumes: &volumes
            - name: shared
              persistentVolumeClaim: {claimName: nas-altcalc}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: *image
                env: *env
                resources:
                  limits: {cpu: "4", memory: 32Gi, nvidia.com/gpu: "1"}
                volumeMounts: *mounts
            volumes: *volumes
