// Package cloudconfig makes the files that the clouds' controller managers and
// CSI drivers read. It does no I/O, and its messages never quote a value.
package cloudconfig

import (
	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/text/problem"
)

// File is one cloud's configuration. It may hold secrets.
type File struct {
	Path string
	Data []byte
	// SecretKey is the file's name in the Secret kube-system/cloud-config.
	SecretKey string
}

// Render returns the files that have something to say, or none on an error.
// CLOUD_CONFIG goes to OpenStack's file if OS_AUTH_URL is set, else to the
// file of the cloud that the host is on.
func Render(on cloud.Name, vars kubeenv.Vars) ([]File, problem.List) {
	var problems problem.List
	var configs []*config
	extra, hasLogin := vars["CLOUD_CONFIG"], vars["OS_AUTH_URL"].Given()
	switch on {
	case cloud.GCE:
		configs = append(configs, fromGCE(vars, &problems))
	case cloud.AWS:
		configs = append(configs, newConfig(aws, &problems))
	}
	if hasLogin || (on == cloud.OpenStack && extra.Given()) {
		configs = append(configs, fromVariables(openStack, vars, &problems))
	} else {
		warnOfUnusedLogin(vars, &problems)
	}
	if extra.Given() && configs == nil {
		checkUnplaced(extra, &problems)
	} else if extra.Given() {
		configs[len(configs)-1].overlay(extra)
	}
	files := finish(configs, &problems)
	return files, problems
}

func finish(configs []*config, problems *problem.List) []File {
	var files []File
	for _, c := range configs {
		// A value that was refused would also be reported as missing.
		if problems.Err() == nil && c.check != nil && len(c.sections) > 0 {
			c.check(c)
		}
		if len(c.sections) > 0 {
			files = append(files, File{c.path, c.text(), c.secretKey})
		}
	}
	if problems.Err() != nil {
		return nil
	}
	return files
}

// checkUnplaced judges CLOUD_CONFIG where no cloud is known, as when a kube-env
// is validated offline, by the reader that it suits best.
func checkUnplaced(extra kubeenv.Var, problems *problem.List) {
	var fewest problem.List
	for i, f := range []*format{openStack, gce, aws} {
		var found problem.List
		if newConfig(f, &found).overlay(extra); i == 0 || len(found) < len(fewest) {
			fewest = found
		}
	}
	if *problems = append(*problems, fewest...); fewest == nil {
		problems.Warnf(extra.Place, "is used only on GCE, AWS or OpenStack, or with OS_AUTH_URL; name the cloud with --cloud")
	}
}
