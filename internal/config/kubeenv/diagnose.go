package kubeenv

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"nodeagent/internal/text/pattern"
	"nodeagent/internal/text/problem"
)

// maxDiagnoses keeps a file that is wrong throughout from flooding the log.
const maxDiagnoses = 50

var (
	assignment = pattern.Lazy(`^(?:export |readonly |declare -r )?([A-Za-z][A-Za-z0-9]*_[A-Za-z0-9_]*|[A-Z]+) *=`)
	tightColon = pattern.Lazy(`^([A-Z][A-Z0-9_]*\+?):[^ \t\r\n]`)
	tabIndent  = pattern.Lazy(`^ *\t\s*\S`)
)

// diagnose looks for the usual causes in a document that did not parse, since
// the parser's own message seldom names them. It reports whether it found one.
func (d document) diagnose(problems *problem.List) bool {
	found, number := 0, 0
	for line := range bytes.Lines(d.text) {
		number++
		if diagnoseLine(d.at(number), line, problems) {
			found++
			if found == maxDiagnoses {
				break
			}
		}
	}
	return found > 0
}

func diagnoseLine(at problem.Place, line []byte, problems *problem.List) bool {
	switch shell, tight := assignment().FindSubmatch(line), tightColon().FindSubmatch(line); {
	case shell != nil:
		at.Name = string(shell[1])
		problems.Errorf(at, "this is a shell line, KEY=value, but a kube-env is YAML; write %s: 'value'", shell[1])
	case tight != nil:
		at.Name = string(tight[1])
		problems.Errorf(at, "YAML needs a plain space after the colon")
	case bytes.HasPrefix(line, []byte("```")):
		problems.Errorf(at, "this is a Markdown fence, copied along with the document; remove it")
	case tabIndent().Match(line):
		problems.Errorf(at, "the line is indented with a tab, which YAML forbids; use spaces")
	case !utf8.Valid(line):
		problems.Errorf(at, "the line is not UTF-8 text; save the file as UTF-8")
	default:
		return false
	}
	return true
}

var upperSnake = pattern.Lazy(`^[A-Z][A-Z0-9_]{3,}\+?$`)

// foreignTool returns the name of the other tool that a mapping configures, or "" for a kube-env. Nesting alone does
// not identify another tool, because a kube-env's overlays are nested too.
func foreignTool(root *yaml.Node) string {
	fields := map[string]*yaml.Node{}
	hasNested, hasSnake := false, false
	for i := 0; i < len(root.Content); i += 2 {
		key, value := root.Content[i].Value, root.Content[i+1]
		if upperSnake().MatchString(key) {
			return ""
		}
		fields[key] = value
		hasNested = hasNested || nested(value)
		hasSnake = hasSnake || strings.Contains(key, "_")
	}
	switch api := fields["apiVersion"]; {
	case api != nil && strings.HasPrefix(api.Value, "node.eks.aws/"):
		return "another tool (nodeadm)"
	case api != nil && strings.HasPrefix(api.Value, "kubeadm."):
		return "another tool (kubeadm)"
	case fields["ignition"] != nil:
		return "another tool (Ignition)"
	case fields["ConfigBase"] != nil, fields["InstanceGroupName"] != nil, fields["Assets"] != nil:
		return "another tool (kops)"
	case fields["write_files"] != nil, fields["runcmd"] != nil:
		return "another tool (cloud-init)"
	case api != nil, hasNested && !hasSnake:
		return "another tool"
	}
	return ""
}
