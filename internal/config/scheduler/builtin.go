package scheduler

import (
	"maps"
	"slices"
)

// The plugins that a Policy's rules map to.
const (
	balancedAllocation = "NodeResourcesBalancedAllocation"
	imageLocality      = "ImageLocality"
	interPodAffinity   = "InterPodAffinity"
	nodeAffinity       = "NodeAffinity"
	nodePorts          = "NodePorts"
	resourcesFit       = "NodeResourcesFit"
	taintToleration    = "TaintToleration"
	topologySpread     = "PodTopologySpread"
	volumeBinding      = "VolumeBinding"
	volumeLimits       = "NodeVolumeLimits"
	volumeRestrictions = "VolumeRestrictions"
	volumeZone         = "VolumeZone"
)

// scorers are the plugins that score by default, in the scheduler's order.
var scorers = []string{
	taintToleration, nodeAffinity, resourcesFit, topologySpread, interPodAffinity, balancedAllocation, imageLocality,
}

// optionalFilters are the filters whose absence from a policy causes a warning.
var optionalFilters = []string{
	resourcesFit, nodePorts, nodeAffinity, volumeRestrictions, volumeZone,
	volumeBinding, volumeLimits, interPodAffinity,
}

// builtin is what becomes of a rule that is known by its name.
type builtin struct {
	plugins []string
	// loss says what does not carry over and what to do instead, if anything.
	loss string
}

func exact(plugins ...string) builtin { return builtin{plugins: plugins} }

func near(plugin, how string) builtin {
	return builtin{[]string{plugin}, "is approximated by " + plugin + ": " + how}
}

func dropped(instead string) builtin { return builtin{loss: "is dropped: " + instead} }

var (
	volumeCount = near(volumeLimits, "the limit now comes from the CSI driver; set it there")
	condition   = near(taintToleration,
		"node conditions are now node.kubernetes.io/* taints; see that pods do not tolerate them")
	spreading = near(topologySpread,
		"it spreads over hosts and topology.kubernetes.io/zone; "+
			"for a firmer rule give workloads topologySpreadConstraints")
)

var builtins = map[string]map[string]builtin{
	predicates: {
		"GeneralPredicates":      exact(resourcesFit, "NodeName", nodePorts, nodeAffinity),
		"PodFitsResources":       exact(resourcesFit),
		"PodFitsHostPorts":       exact(nodePorts),
		"PodFitsPorts":           exact(nodePorts),
		"HostName":               exact("NodeName"),
		"MatchNodeSelector":      exact(nodeAffinity),
		"NoDiskConflict":         exact(volumeRestrictions),
		"NoVolumeZoneConflict":   exact(volumeZone),
		"CheckVolumeBinding":     exact(volumeBinding),
		"MaxCSIVolumeCountPred":  exact(volumeLimits),
		"MatchInterPodAffinity":  exact(interPodAffinity),
		"EvenPodsSpread":         exact(topologySpread),
		"PodToleratesNodeTaints": exact(taintToleration),
		"CheckNodeUnschedulable": exact("NodeUnschedulable"),
		"NoVolumeNodeConflict": near(volumeBinding,
			"its successor also binds claims; write CheckVolumeBinding instead"),
		"PodToleratesNodeNoExecuteTaints": near(taintToleration,
			"NoSchedule taints now count too; give pods tolerations for them"),
		"MaxEBSVolumeCount":       volumeCount,
		"MaxGCEPDVolumeCount":     volumeCount,
		"MaxAzureDiskVolumeCount": volumeCount,
		"MaxCinderVolumeCount":    volumeCount,
		"CheckNodeMemoryPressure": condition,
		"CheckNodeDiskPressure":   condition,
		"CheckNodePIDPressure":    condition,
		"CheckNodeCondition":      condition,
	},
	priorities: {
		"LeastRequestedPriority":           exact(resourcesFit),
		"MostRequestedPriority":            exact(resourcesFit),
		"RequestedToCapacityRatioPriority": exact(resourcesFit),
		"BalancedResourceAllocation":       exact(balancedAllocation),
		"NodeAffinityPriority":             exact(nodeAffinity),
		"TaintTolerationPriority":          exact(taintToleration),
		"InterPodAffinityPriority":         exact(interPodAffinity),
		"ImageLocalityPriority":            exact(imageLocality),
		"EvenPodsSpreadPriority":           exact(topologySpread),
		"EqualPriority":                    exact(), // it never changed the ranking
		"SelectorSpreadPriority":           spreading,
		"ServiceSpreadingPriority":         spreading,
		"NodePreferAvoidPodsPriority":      dropped("give the nodes to avoid a PreferNoSchedule taint instead"),
		"ResourceLimitsPriority":           dropped("no plugin scores by limits; set requests close to limits instead"),
	},
}

// misspelt holds the typos that some installers wrote, which no scheduler took.
var misspelt = map[string]string{"Hostname": "HostName"}

func builtinNames(key string) []string { return slices.Sorted(maps.Keys(builtins[key])) }
