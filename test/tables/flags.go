package main

import (
	"context"
	"regexp"
	"strings"

	"nodeagent/internal/config/kube"
	"nodeagent/test/tools"
)

// release is one that is being asked, and what it has said so far.
type release struct {
	tools.Judge
	found map[string]string
}

func (r release) add(kind kube.Kind, name, detail string) { r.found[string(kind)+" "+name] = detail }

var (
	flagLine   = regexp.MustCompile(`(?m)^ {2,6}(?:-\w, )?--([\w-]+)( \S+)?`)
	flagType   = regexp.MustCompile(`^ (u?int|float|duration)\d*$`)
	gateLine   = regexp.MustCompile(`([A-Z]\w+)=true\|false`)
	pluginList = regexp.MustCompile(`list of admission plugins: ([\w, ]+)\.`)
)

// addFlags adds all that --help lists.
func (r release) addFlags(ctx context.Context) error {
	for _, c := range kube.Components() {
		help, err := r.Run(ctx, string(c), "--help")
		if err != nil {
			return err
		}
		for _, m := range flagLine.FindAllStringSubmatch(help, -1) {
			kind := ""
			if m[2] == "" {
				kind = "bool"
			} else if t := flagType.FindStringSubmatch(m[2]); t != nil {
				kind = t[1]
			}
			r.add(kube.FlagsOf(c), strings.ReplaceAll(m[1], "_", "-"), kind)
		}
		for _, m := range gateLine.FindAllStringSubmatch(help, -1) {
			r.add(kube.Gate, m[1], "")
		}
		if m := pluginList.FindStringSubmatch(help); m != nil {
			for name := range strings.SplitSeq(m[1], ", ") {
				r.add(kube.Plugin, name, "")
			}
		}
	}
	return nil
}
