// Package cloudconfig generates the configuration files of the clouds' controller managers and CSI drivers. Each
// cloud's package describes its format. It does no I/O, and its messages never quote a value.
package cloudconfig

import (
	"slices"

	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/text/problem"
)

// File is one cloud's configuration. It may hold secrets.
type File struct {
	Path string
	Data []byte
	// SecretKey is the file's name in the Secret kube-system/cloud-config.
	SecretKey string
	Sections  Sections
}

// Default is a value that the agent gives a key of the host's own cloud.
type Default struct {
	Section, Key string
	Values       []string
	// Unless names another key. If that key is set, this default is not used.
	Unless string
}

// Formats are those of all clouds.
type Formats []*Format

// Logins returns the Login variable of every format that has one.
func (all Formats) Logins() []string {
	var names []string
	for _, f := range all.withLogin() {
		names = append(names, f.Login)
	}
	return names
}

func (all Formats) withLogin() Formats {
	return slices.DeleteFunc(slices.Clone(all), func(f *Format) bool { return f.Login == "" })
}

// loginsFirst sorts the formats that have a Login, and so apply on every cloud, before the others.
func (all Formats) loginsFirst() Formats {
	others := slices.DeleteFunc(slices.Clone(all), func(f *Format) bool { return f.Login != "" })
	return append(all.withLogin(), others...)
}

// Render returns the files that are not empty, or none on an error. own is the format of the host's cloud, or nil.
// CLOUD_CONFIG applies to the file whose Login variable is set, or else to own's file.
func (all Formats) Render(own *Format, vars kubeenv.Vars, defaults []Default) ([]File, problem.List) {
	var problems problem.List
	var configs []*config
	extra := vars["CLOUD_CONFIG"]
	if own != nil && own.Login == "" {
		configs = append(configs, fromVariables(own, vars, &problems))
	}
	for _, f := range all.withLogin() {
		if vars[f.Login].Given() || (f == own && extra.Given()) {
			configs = append(configs, fromVariables(f, vars, &problems))
		} else {
			warnOfMissingLogin(f, vars, &problems)
		}
	}
	if extra.Given() && configs == nil {
		problems = append(problems, all.checkUnplaced(extra)...)
	} else if extra.Given() {
		configs[len(configs)-1].overlay(extra)
	}
	for _, c := range configs {
		if c.format == own {
			c.fillIn(defaults)
		}
	}
	files := finish(configs, &problems)
	return files, problems
}

func warnOfMissingLogin(f *Format, vars kubeenv.Vars, problems *problem.List) {
	for _, variable := range f.Variables {
		if v := vars[variable.Name]; v.Given() {
			problems.Warnf(v.Place, "has no effect without %s; set that to have %s written", f.Login, f.Path)
			return
		}
	}
}

func finish(configs []*config, problems *problem.List) []File {
	var files []File
	for _, c := range configs {
		if len(c.sections) == 0 {
			continue
		}
		// A value that was refused would also be reported as missing.
		if problems.Err() == nil && c.format.Check != nil {
			c.format.Check(c.sections, problems)
		}
		files = append(files, File{c.format.Path, c.text(), c.format.SecretKey, c.sections})
	}
	if problems.Err() != nil {
		return nil
	}
	return files
}

// checkUnplaced validates CLOUD_CONFIG when the cloud is unknown, as in offline validation. It uses
// the format that fits best.
func (all Formats) checkUnplaced(extra kubeenv.Var) problem.List {
	var fewest problem.List
	for i, f := range all.loginsFirst() {
		var found problem.List
		newConfig(f, &found).overlay(extra)
		if i == 0 || len(found) < len(fewest) {
			fewest = found
		}
	}
	if fewest != nil {
		return fewest
	}
	var clouds []string
	for _, f := range all {
		clouds = append(clouds, f.Cloud)
	}
	fewest.Warnf(extra.Place, "is used only on %s, or with %s; name the cloud with --cloud",
		problem.Choices(clouds), problem.Choices(all.Logins()))
	return fewest
}
