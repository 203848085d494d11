// Command sbom writes the software bill of materials of a built agent, and the licence notices of the code that is
// linked into it. Run it in the checkout that the binary was built from:
//
//	go run ./packaging/sbom BINARY VERSION DIR
//
// Its output depends only on the binary and the modules' sources, so that packages stay reproducible.
package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/buildinfo"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	cdx "github.com/CycloneDX/cyclonedx-go"
)

func main() {
	if len(os.Args) != 4 {
		fmt.Fprintln(os.Stderr, "usage: sbom BINARY VERSION DIR")
		os.Exit(2)
	}
	if err := run(context.Background(), os.Args[1], os.Args[2], os.Args[3]); err != nil {
		fmt.Fprintln(os.Stderr, "sbom:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, path, version, dir string) error {
	binary, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	build, err := buildinfo.Read(bytes.NewReader(binary))
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	modules, err := linkedModules(ctx, build)
	if err != nil {
		return err
	}
	agent := cdx.Component{
		BOMRef: "nodeagent", Type: cdx.ComponentTypeApplication, Name: "nodeagent", Version: version,
		Hashes: &[]cdx.Hash{{Algorithm: cdx.HashAlgoSHA256, Value: fmt.Sprintf("%x", sha256.Sum256(binary))}},
	}
	var document bytes.Buffer
	encoder := cdx.NewBOMEncoder(&document, cdx.BOMFileFormatJSON).SetPretty(true)
	if err := encoder.EncodeVersion(billOfMaterials(agent, modules), cdx.SpecVersion1_5); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "sbom.cdx.json"), document.Bytes(), 0o644),
		os.WriteFile(filepath.Join(dir, "third-party-notices.txt"), notices(modules), 0o644))
}

func billOfMaterials(agent cdx.Component, modules []module) *cdx.BOM {
	var components []cdx.Component
	var references []string
	for _, m := range modules {
		url := "pkg:golang/" + m.path + "@" + strings.ReplaceAll(m.version, "+", "%2B")
		var licences cdx.Licenses
		for _, id := range m.licences {
			licences = append(licences, cdx.LicenseChoice{License: &cdx.License{ID: id}})
		}
		component := cdx.Component{
			BOMRef: url, PackageURL: url, Type: cdx.ComponentTypeLibrary, Name: m.path, Version: m.version,
			Licenses: &licences,
		}
		if m.sum != "" { // This is the hash of a list of files, so it is no CycloneDX hash.
			component.Properties = &[]cdx.Property{{Name: "nodeagent:go.sum", Value: m.sum}}
		}
		components, references = append(components, component), append(references, url)
	}
	bom := cdx.NewBOM()
	bom.Metadata, bom.Components = &cdx.Metadata{Component: &agent}, &components
	bom.Dependencies = &[]cdx.Dependency{{Ref: agent.BOMRef, Dependencies: &references}}
	return bom
}

func notices(modules []module) []byte {
	text := []byte("nodeagent contains the following third-party software, unmodified.\n" +
		"To get the source of a module, run: go mod download -json MODULE@VERSION\n")
	for _, m := range modules {
		for _, file := range m.files {
			text = fmt.Appendf(text, "\n%s\n%s %s: %s\n%[1]s\n\n%[5]s\n",
				strings.Repeat("=", 80), m.path, m.version, file.name, bytes.TrimRight(file.text, "\r\n"))
		}
	}
	return text
}
