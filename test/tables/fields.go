package main

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/text/tree"
)

// control is a field that no release has. A program that does not complain of it has not read the file.
const control = "noSuchField"

var unknownField = regexp.MustCompile(`unknown field \\*"([\w.\[\]]+)\\*"`)

// addFields gives each program a file with every field that the newest types have, and adds those that it knows.
func (r release) addFields(ctx context.Context) error {
	for schema, read := range map[kube.Schema]func(context.Context, []byte) string{
		kube.KubeletSchema: r.Kubelet, kube.ProxySchema: r.Proxy, kube.SchedulerSchema: r.Scheduler,
		kube.AuthenticationSchema: r.Authentication,
	} {
		fields := schema.Fields()
		document, _ := everyField(fields, schema.Kind, "object").(tree.Tree)
		tree.Merge(document, schema.New())
		if schema == kube.AuthenticationSchema { // as the agent writes it
			document["apiVersion"] = schema.APIVersion + "beta1"
		}
		document[control] = nil
		text, _ := json.Marshal(document) // it has nothing that JSON lacks
		said, unknown := read(ctx, text), map[string]bool{}
		for _, m := range unknownField.FindAllStringSubmatch(said, -1) {
			unknown[schema.Kind+"."+strings.ReplaceAll(m[1], "[0]", "[]")] = true
		}
		if !unknown[schema.Kind+"."+control] {
			return fmt.Errorf("the %s was not read: %s", schema.Kind, said)
		}
		for path := range fields {
			if !strings.HasSuffix(path, "]") && !strings.Contains(path, "*") && !within(path, unknown) {
				r.add(kube.Field, path, "")
			}
		}
	}
	return nil
}

func within(path string, others map[string]bool) bool {
	for other := range others {
		if strings.HasPrefix(strings.ReplaceAll(path+".", "[]", ""), strings.ReplaceAll(other+".", "[]", "")) {
			return true
		}
	}
	return false
}

func everyField(fields map[string]string, path, kind string) any {
	if kind == "list" && fields[path+"[]"] == "object" {
		return []any{everyField(fields, path+"[]", "object")}
	}
	if kind == "duration" || strings.HasSuffix(path, "flushFrequency") {
		return "1m"
	}
	if kind != "object" {
		return nil
	}
	object := tree.Tree{}
	for child, kind := range fields {
		if name, ok := strings.CutPrefix(child, path+"."); ok && !strings.ContainsAny(name, ".[") {
			object[name] = everyField(fields, child, kind)
		}
	}
	return object
}
