package settings

import (
	"maps"
	"slices"
	"strings"

	"nodeagent/internal/pillar"
	"nodeagent/internal/text/pattern"
	"nodeagent/internal/text/problem"
)

// maxTypoChecks keeps a document of many thousand unknown names quick.
const maxTypoChecks = 1000

// autoscalerVariable is read by cluster-autoscaler on GCE, and not by the agent.
const autoscalerVariable = "AUTOSCALER_ENV_VARS"

// ignored are variables that real documents carry, that the agent has no use
// for, and that would pass for typos.
const ignored = `
APISERVER_CLIENT_CERT APISERVER_CLIENT_KEY APISERVER_SERVER_CERT APISERVER_SERVER_KEY CLUSTER_NAME
ENABLE_METADATA_AGENT ETCD_APISERVER_CA_KEY KUBEAPISERVER_CERT KUBEAPISERVER_KEY KUBECFG_CERT KUBECFG_KEY
KUBELET_APISERVER MASTER_CERT MASTER_KEY MASTER_NAME NODE_NAME NODE_LOCAL_SSDS
NODE_LOCAL_SSDS_EXT PROXY_CLIENT_CERT PROXY_CLIENT_KEY SALT_TAR_HASH SALT_TAR_URL SERVICEACCOUNT_CERT ZONE
FTP_PROXY ALL_PROXY NPD_VERSION CRI_VERSION KUBE_ROOT`

func (r *resolver) knownNames() []string {
	names := slices.AppendSeq(pillar.Variables(), maps.Keys(unmet))
	for name, row := range r.rows {
		names = append(names, name)
		if row.Secret {
			names = append(names, name+FileSuffix)
		}
	}
	for _, name := range Renames() {
		names = append(names, name.Old)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// warnOfTypos points out unknown variables that are nearly known ones, and lists the others.
func (r *resolver) warnOfTypos() {
	hasRow := func(name string) bool { return r.rows[name].Name != "" }
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(r.vars)), hasRow)
	if len(others) == 0 {
		return
	}
	known, harmless, checked := r.knownNames(), strings.Fields(ignored), 0
	for _, name := range others {
		if _, found := slices.BinarySearch(known, name); found {
			continue
		}
		if slices.Contains(harmless, name) {
			r.Unknown = append(r.Unknown, r.vars[name].Place)
			continue
		}
		if base, isFile := strings.CutSuffix(name, FileSuffix); isFile && r.rows[base].Name != "" {
			r.Problems.Warnf(r.vars[name].Place,
				"ignored, since only a secret may be given as a file; give %s itself", base)
		} else if near := problem.Nearest(name, known); near != "" {
			r.Problems.Warnf(r.vars[name].Place, "unknown, so it is ignored; did you mean %s?", near)
		} else if name != autoscalerVariable {
			r.Unknown = append(r.Unknown, r.vars[name].Place)
		}
		checked++
		if checked == maxTypoChecks {
			return
		}
	}
}

var secretHeader = pattern.Lazy(`(?i)manifest.url.header|staticPodURLHeader|keyData`)

// holdsSecret reports whether flags or an overlay carry a credential.
func holdsSecret(value string) bool { return secretHeader().MatchString(value) }
