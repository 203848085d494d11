package settings

import (
	"encoding/json"
	"fmt"
	"strings"

	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/text/tree"
)

// Reference returns the tables of the manual's page on settings.
func Reference() string {
	var page strings.Builder
	for _, group := range Table() {
		fmt.Fprintf(&page, "\n## %s\n\n| Variable | Type | Default | Meaning |\n|---|---|---|---|\n", group.Title)
		for _, row := range group.Rows {
			fallback := ""
			if row.Default != "" {
				fallback = "`" + row.Default + "`"
			}
			fmt.Fprintf(&page, "| `%s` | %s | %s | %s |\n", row.Name, row.Type, fallback, row.describe())
		}
	}
	page.WriteString("\n## Old names\n\n" +
		"Each old name still works, with a warning. The new name wins if both are given.\n\n" +
		"| Old | New |\n|---|---|\n")
	for _, name := range Renames() {
		fmt.Fprintf(&page, "| `%s` | `%s` |\n", name.Old, name.New)
	}
	return page.String()
}

func (row Row) describe() string {
	text := row.Doc
	if row.Attribute != "" {
		text += " If unset, it is read from the metadata attribute `" + row.Attribute + "`."
	}
	if row.Role != Both {
		text += map[Role]string{Masters: " Masters only.", Nodes: " Nodes only."}[row.Role]
	}
	if row.Secret {
		text += " Secret."
	}
	return text
}

// JSONSchema returns a schema of the kube-env, for editors.
func JSONSchema() ([]byte, error) {
	properties := tree.Tree{}
	for _, group := range Table() {
		for _, row := range group.Rows {
			schema := row.Type.schema()
			schema["description"] = row.describe()
			if row.Default != "" {
				schema["default"] = row.Default
			}
			properties[row.Name] = schema
			if row.addable() {
				properties[row.Name+kubeenv.Adds] = tree.Tree{"$ref": "#/properties/" + row.Name}
			}
			if row.Secret {
				properties[row.Name+fileSuffix] = tree.Tree{
					"type":        "string",
					"pattern":     "^/",
					"description": "A file that contains " + row.Name + ". The agent waits for the file to exist.",
				}
			}
		}
	}
	for _, name := range Renames() {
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

func (t Type) schema() tree.Tree {
	switch t {
	case Boolean:
		return tree.Tree{"type": []string{"boolean", "string", "null"},
			"pattern": `^\s*([Tt]rue|TRUE|false|False|FALSE|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF|[YyNn])?\s*$`}
	case Integer:
		return tree.Tree{"type": []string{"integer", "string", "null"}, "pattern": `^\s*\+?[0-9]*\s*$`, "minimum": 0}
	case Document:
		return tree.Tree{"type": []string{"object", "array", "string", "null"}}
	default: // flags, too, may be a list
		return tree.Tree{
			"type":  []string{"string", "number", "array", "null"},
			"items": tree.Tree{"type": []string{"string", "number"}},
		}
	}
}
