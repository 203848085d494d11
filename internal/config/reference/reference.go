// Package reference writes the manual's page on settings, and their JSON Schema, from the table of settings.
// It does no I/O, and the agent does not link it.
package reference

import (
	"encoding/json"
	"fmt"
	"strings"

	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/text/tree"
)

// Page returns the tables of the manual's page on settings.
func Page() string {
	var page strings.Builder
	for _, group := range settings.Table() {
		fmt.Fprintf(&page, "\n## %s\n\n| Variable | Type | Default | Meaning |\n|---|---|---|---|\n", group.Title)
		for _, row := range group.Rows {
			fallback := ""
			if row.Default != "" {
				fallback = "`" + row.Default + "`"
			}
			fmt.Fprintf(&page, "| `%s` | %s | %s | %s |\n", row.Name, row.Type, fallback, describe(row))
		}
	}
	page.WriteString("\n## Old names\n\n" +
		"Each old name still works, with a warning. The new name wins if both are given.\n\n" +
		"| Old | New |\n|---|---|\n")
	for _, name := range settings.Renames() {
		fmt.Fprintf(&page, "| `%s` | `%s` |\n", name.Old, name.New)
	}
	return page.String()
}

func describe(row settings.Row) string {
	text := row.Doc
	if row.Attribute != "" {
		text += " If unset, it is read from the metadata attribute `" + row.Attribute + "`."
	}
	if row.Role != settings.Both {
		only := map[settings.Role]string{settings.Masters: " Masters only.", settings.Nodes: " Nodes only."}
		text += only[row.Role]
	}
	if row.Secret {
		text += " Secret."
	}
	return text
}

// JSONSchema returns a schema of the kube-env, for editors.
func JSONSchema() ([]byte, error) {
	properties := tree.Tree{}
	for _, group := range settings.Table() {
		for _, row := range group.Rows {
			schema := schemaOf(row.Type)
			schema["description"] = describe(row)
			if row.Default != "" {
				schema["default"] = row.Default
			}
			properties[row.Name] = schema
			if row.Addable() {
				properties[row.Name+kubeenv.Adds] = tree.Tree{"$ref": "#/properties/" + row.Name}
			}
			if row.Secret {
				properties[row.Name+settings.FileSuffix] = tree.Tree{
					"type":        "string",
					"pattern":     "^/",
					"description": "A file that contains " + row.Name + ". The agent waits for the file to exist.",
				}
			}
		}
	}
	for _, name := range settings.Renames() {
		properties[name.Old] = tree.Tree{"deprecated": true, "description": "An old name; write " + name.New + "."}
	}
	text, err := json.MarshalIndent(tree.Tree{
		"$schema":    "https://json-schema.org/draft/2020-12/schema",
		"title":      "nodeagent kube-env",
		"type":       "object",
		"properties": properties,
	}, "", "  ")
	return append(text, '\n'), err
}

func schemaOf(t settings.Type) tree.Tree {
	switch t {
	case settings.Boolean:
		return tree.Tree{"type": []string{"boolean", "string", "null"},
			"pattern": `^\s*([Tt]rue|TRUE|false|False|FALSE|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF|[YyNn])?\s*$`}
	case settings.Integer:
		return tree.Tree{"type": []string{"integer", "string", "null"}, "pattern": `^\s*\+?[0-9]*\s*$`, "minimum": 0}
	case settings.Document:
		return tree.Tree{"type": []string{"object", "array", "string", "null"}}
	default: // flags, too, may be a list
		return tree.Tree{
			"type":  []string{"string", "number", "array", "null"},
			"items": tree.Tree{"type": []string{"string", "number"}},
		}
	}
}
