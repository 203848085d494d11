# OpenShift's default policies. A list names its rules; a priority has the
# weight 1 unless "rules" says otherwise. Region or Zone always comes last.
rules:
  Region: {argument: {serviceAffinity: {labels: [region]}}}
  Zone: {weight: 2, argument: {serviceAntiAffinity: {label: zone}}}
  NodePreferAvoidPodsPriority: {weight: 10000}

# What the installer wrote before its defaults depended on the release.
older:
  predicates:
    - [MatchNodeSelector, PodFitsResources, PodFitsPorts, NoDiskConflict, NoVolumeZoneConflict, MaxEBSVolumeCount, MaxGCEPDVolumeCount, Region]
    - [MatchNodeSelector, PodFitsResources, PodFitsPorts, NoDiskConflict, NoVolumeZoneConflict, Region]
    - [MatchNodeSelector, PodFitsResources, PodFitsPorts, NoDiskConflict, Region]
  priorities:
    - [LeastRequestedPriority, SelectorSpreadPriority, Zone]
    - [LeastRequestedPriority, ServiceSpreadingPriority, Zone]

# Oldest first. Origin and the enterprise product numbered the early ones apart.
# "retires" names the rules that the scheduler refuses from that release on.
releases:
  - versions: ['1.1', '3.1']
    lists:
      predicates: [PodFitsHostPorts, PodFitsResources, NoDiskConflict, MatchNodeSelector, Region]
      priorities: [LeastRequestedPriority, BalancedResourceAllocation, SelectorSpreadPriority, Zone]
  - versions: ['1.2', '3.2']
    lists:
      predicates: [PodFitsHostPorts, PodFitsResources, NoDiskConflict, NoVolumeZoneConflict, MatchNodeSelector, MaxEBSVolumeCount, MaxGCEPDVolumeCount, Region]
      priorities: [LeastRequestedPriority, BalancedResourceAllocation, SelectorSpreadPriority, NodeAffinityPriority, Zone]
  - versions: ['1.3', '3.3']
    lists:
      predicates: [NoDiskConflict, NoVolumeZoneConflict, MaxEBSVolumeCount, MaxGCEPDVolumeCount, GeneralPredicates, PodToleratesNodeTaints, CheckNodeMemoryPressure, Region]
      priorities: [LeastRequestedPriority, BalancedResourceAllocation, SelectorSpreadPriority, NodeAffinityPriority, TaintTolerationPriority, Zone]
  - versions: ['1.4', '3.4']
    lists:
      predicates: [NoDiskConflict, NoVolumeZoneConflict, MaxEBSVolumeCount, MaxGCEPDVolumeCount, GeneralPredicates, PodToleratesNodeTaints, CheckNodeMemoryPressure, CheckNodeDiskPressure, MatchInterPodAffinity, Region]
      priorities: [LeastRequestedPriority, BalancedResourceAllocation, SelectorSpreadPriority, NodePreferAvoidPodsPriority, NodeAffinityPriority, TaintTolerationPriority, InterPodAffinityPriority, Zone]
  - versions: ['1.5', '3.5']
    lists:
      predicates: [NoVolumeZoneConflict, MaxEBSVolumeCount, MaxGCEPDVolumeCount, MatchInterPodAffinity, NoDiskConflict, GeneralPredicates, PodToleratesNodeTaints, CheckNodeMemoryPressure, CheckNodeDiskPressure, Region]
      priorities: [SelectorSpreadPriority, InterPodAffinityPriority, LeastRequestedPriority, BalancedResourceAllocation, NodePreferAvoidPodsPriority, NodeAffinityPriority, TaintTolerationPriority, Zone]
  - versions: ['3.6']
    lists:
      predicates: [NoVolumeZoneConflict, MaxEBSVolumeCount, MaxGCEPDVolumeCount, MatchInterPodAffinity, NoDiskConflict, GeneralPredicates, PodToleratesNodeTaints, CheckNodeMemoryPressure, CheckNodeDiskPressure, Region]
      priorities: [SelectorSpreadPriority, InterPodAffinityPriority, LeastRequestedPriority, BalancedResourceAllocation, NodePreferAvoidPodsPriority, NodeAffinityPriority, TaintTolerationPriority, Zone]
  - versions: ['3.7']
    lists:
      predicates: [NoVolumeZoneConflict, MaxEBSVolumeCount, MaxGCEPDVolumeCount, MaxAzureDiskVolumeCount, MatchInterPodAffinity, NoDiskConflict, GeneralPredicates, PodToleratesNodeTaints, CheckNodeMemoryPressure, CheckNodeDiskPressure, NoVolumeNodeConflict, Region]
      priorities: [SelectorSpreadPriority, InterPodAffinityPriority, LeastRequestedPriority, BalancedResourceAllocation, NodePreferAvoidPodsPriority, NodeAffinityPriority, TaintTolerationPriority, Zone]
  - versions: ['3.8']
    lists:
      predicates: [NoVolumeZoneConflict, MaxEBSVolumeCount, MaxGCEPDVolumeCount, MaxAzureDiskVolumeCount, MatchInterPodAffinity, NoDiskConflict, GeneralPredicates, PodToleratesNodeTaints, CheckNodeMemoryPressure, CheckNodeDiskPressure, NoVolumeNodeConflict, Region]
      priorities: [SelectorSpreadPriority, InterPodAffinityPriority, LeastRequestedPriority, BalancedResourceAllocation, NodePreferAvoidPodsPriority, NodeAffinityPriority, TaintTolerationPriority, Zone]
  - versions: ['3.9']
    retires: [NoVolumeNodeConflict]
    lists:
      predicates: [NoVolumeZoneConflict, MaxEBSVolumeCount, MaxGCEPDVolumeCount, MaxAzureDiskVolumeCount, MatchInterPodAffinity, NoDiskConflict, GeneralPredicates, PodToleratesNodeTaints, CheckNodeMemoryPressure, CheckNodeDiskPressure, CheckVolumeBinding, Region]
      priorities: [SelectorSpreadPriority, InterPodAffinityPriority, LeastRequestedPriority, BalancedResourceAllocation, NodePreferAvoidPodsPriority, NodeAffinityPriority, TaintTolerationPriority, Zone]
  - versions: ['3.10']
    lists:
      predicates: [NoVolumeZoneConflict, MaxEBSVolumeCount, MaxGCEPDVolumeCount, MaxAzureDiskVolumeCount, MatchInterPodAffinity, NoDiskConflict, GeneralPredicates, PodToleratesNodeTaints, CheckNodeMemoryPressure, CheckNodeDiskPressure, CheckVolumeBinding, Region]
      priorities: [SelectorSpreadPriority, InterPodAffinityPriority, LeastRequestedPriority, BalancedResourceAllocation, NodePreferAvoidPodsPriority, NodeAffinityPriority, TaintTolerationPriority, Zone]
  - versions: ['3.11']
    lists:
      predicates: [NoVolumeZoneConflict, MaxEBSVolumeCount, MaxGCEPDVolumeCount, MaxAzureDiskVolumeCount, MatchInterPodAffinity, NoDiskConflict, GeneralPredicates, PodToleratesNodeTaints, CheckNodeMemoryPressure, CheckNodeDiskPressure, CheckVolumeBinding, Region]
      priorities: [SelectorSpreadPriority, InterPodAffinityPriority, LeastRequestedPriority, BalancedResourceAllocation, NodePreferAvoidPodsPriority, NodeAffinityPriority, TaintTolerationPriority, Zone]
