# warning: bin-packing.json: predicates: filters that the policy does not list stay on (VolumeZone, VolumeBinding, NodeVolumeLimits, InterPodAffinity); to switch one off, list it under plugins.filter.disabled
# warning: bin-packing.json: priorities: ServiceSpreadingPriority is approximated by PodTopologySpread: it spreads over hosts and topology.kubernetes.io/zone; for a firmer rule give workloads topologySpreadConstraints
# warning: bin-packing.json: priorities: LeastRequestedPriority is dropped: a profile scores resources in one way, and the heaviest was kept (RequestedToCapacityRatio); remove it, or add a second profile
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - pluginConfig:
      - args:
          scoringStrategy:
            requestedToCapacityRatio:
              shape:
                - score: 0
                  utilization: 0
                - score: 10
                  utilization: 100
            resources:
              - name: example.com/foo
                weight: 3
              - name: example.com/bar
                weight: 5
            type: RequestedToCapacityRatio
        name: NodeResourcesFit
      - args:
          defaultingType: System
        name: PodTopologySpread
    plugins:
      multiPoint:
        enabled:
          - name: NodeResourcesFit
            weight: 2
          - name: PodTopologySpread
            weight: 1
          - name: NodeResourcesBalancedAllocation
            weight: 1
      score:
        disabled:
          - name: TaintToleration
          - name: NodeAffinity
          - name: InterPodAffinity
          - name: ImageLocality
    schedulerName: default-scheduler
