# warning: arguments.yaml: predicates: filters that the policy does not list stay on (VolumeRestrictions, VolumeZone, VolumeBinding, NodeVolumeLimits, InterPodAffinity); to switch one off, list it under plugins.filter.disabled
# warning: arguments.yaml: priorities: Fast is approximated by NodeAffinity, which adds it to each pod's own preferences under one weight; adjust the weights in addedAffinity if need be
# warning: arguments.yaml: priorities: Quiet is approximated by NodeAffinity, which adds it to each pod's own preferences under one weight; adjust the weights in addedAffinity if need be
apiVersion: kubescheduler.config.k8s.io/v1
extenders:
  - enableHTTPS: true
    filterVerb: filter
    httpTimeout: '30s'
    managedResources:
      - ignoredByScheduler: true
        name: example.com/accel
    tlsConfig:
      insecure: true
      serverName: accel
    urlPrefix: https://127.0.0.1:32766/accel
kind: KubeSchedulerConfiguration
profiles:
  - pluginConfig:
      - args:
          addedAffinity:
            preferredDuringSchedulingIgnoredDuringExecution:
              - preference:
                  matchExpressions:
                    - key: ssd
                      operator: Exists
                weight: 100
              - preference:
                  matchExpressions:
                    - key: noisy
                      operator: DoesNotExist
                weight: 1
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
                - matchExpressions:
                    - key: zone
                      operator: Exists
                    - key: retiring
                      operator: DoesNotExist
        name: NodeAffinity
      - args:
          scoringStrategy:
            resources:
              - name: cpu
                weight: 1
              - name: memory
                weight: 1
            type: MostAllocated
        name: NodeResourcesFit
      - args:
          defaultingType: List
        name: PodTopologySpread
      - args:
          hardPodAffinityWeight: 10
        name: InterPodAffinity
    plugins:
      multiPoint:
        enabled:
          - name: NodeAffinity
            weight: 1002
          - name: NodeResourcesFit
            weight: 5
          - name: PodTopologySpread
            weight: 2
      score:
        disabled:
          - name: TaintToleration
          - name: InterPodAffinity
          - name: NodeResourcesBalancedAllocation
          - name: ImageLocality
    schedulerName: default-scheduler
