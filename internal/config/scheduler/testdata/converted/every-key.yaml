# warning: every-key.json: predicates: MaxEBSVolumeCount is approximated by NodeVolumeLimits: the limit now comes from the CSI driver; set it there
# warning: every-key.json: predicates: MaxGCEPDVolumeCount is approximated by NodeVolumeLimits: the limit now comes from the CSI driver; set it there
# warning: every-key.json: predicates: MaxAzureDiskVolumeCount is approximated by NodeVolumeLimits: the limit now comes from the CSI driver; set it there
# warning: every-key.json: predicates: CheckNodeMemoryPressure is approximated by TaintToleration: node conditions are now node.kubernetes.io/* taints; see that pods do not tolerate them
# warning: every-key.json: predicates: CheckNodeDiskPressure is approximated by TaintToleration: node conditions are now node.kubernetes.io/* taints; see that pods do not tolerate them
# warning: every-key.json: predicates: NoVolumeNodeConflict is approximated by VolumeBinding: its successor also binds claims; write CheckVolumeBinding instead
# warning: every-key.json: predicates: Region is dropped: no plugin holds a Service's pods to one value of a label; give each workload a required podAffinity with that label as its topologyKey
# warning: every-key.json: priorities: SelectorSpreadPriority is approximated by PodTopologySpread: it spreads over hosts and topology.kubernetes.io/zone; for a firmer rule give workloads topologySpreadConstraints
# warning: every-key.json: priorities: NodePreferAvoidPodsPriority is dropped: give the nodes to avoid a PreferNoSchedule taint instead
# warning: every-key.json: priorities: Zone is approximated by PodTopologySpread, which spreads over hosts and topology.kubernetes.io/zone under one weight; give nodes that label, or give workloads topologySpreadConstraints on "zone"
# warning: every-key.json: alwaysCheckAllPredicates is dropped: filtering now stops at the first failure, which changes no placement; remove it
apiVersion: kubescheduler.config.k8s.io/v1
extenders:
  - enableHTTPS: false
    filterVerb: filter
    urlPrefix: http://127.0.0.1:12346/scheduler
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
      - args:
          hardPodAffinityWeight: 10
        name: InterPodAffinity
    plugins:
      multiPoint:
        enabled:
          - name: TaintToleration
            weight: 1
          - name: NodeAffinity
            weight: 1
          - name: NodeResourcesFit
            weight: 1
          - name: PodTopologySpread
            weight: 3
          - name: InterPodAffinity
            weight: 1
          - name: NodeResourcesBalancedAllocation
            weight: 1
      score:
        disabled:
          - name: ImageLocality
    schedulerName: default-scheduler
