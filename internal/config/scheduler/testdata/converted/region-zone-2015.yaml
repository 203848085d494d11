# warning: region-zone-2015.json: predicates: Site is dropped: no plugin holds a Service's pods to one value of a label; give each workload a required podAffinity with that label as its topologyKey
# warning: region-zone-2015.json: predicates: filters that the policy does not list stay on (NodeAffinity, VolumeZone, VolumeBinding, NodeVolumeLimits, InterPodAffinity); to switch one off, list it under plugins.filter.disabled
# warning: region-zone-2015.json: priorities: ServiceSpreadingPriority is approximated by PodTopologySpread: it spreads over hosts and topology.kubernetes.io/zone; for a firmer rule give workloads topologySpreadConstraints
# warning: region-zone-2015.json: priorities: Hall is approximated by PodTopologySpread, which spreads over hosts and topology.kubernetes.io/zone under one weight; give nodes that label, or give workloads topologySpreadConstraints on "hall"
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - pluginConfig:
      - args:
          scoringStrategy:
            resources:
              - name: cpu
                weight: 1
              - name: memory
                weight: 1
            type: LeastAllocated
        name: NodeResourcesFit
      - args:
          defaultingType: System
        name: PodTopologySpread
    plugins:
      multiPoint:
        enabled:
          - name: NodeResourcesFit
            weight: 1
          - name: PodTopologySpread
            weight: 2
      score:
        disabled:
          - name: TaintToleration
          - name: NodeAffinity
          - name: InterPodAffinity
          - name: NodeResourcesBalancedAllocation
          - name: ImageLocality
    schedulerName: default-scheduler
