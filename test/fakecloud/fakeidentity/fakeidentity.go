// Package fakeidentity connects the agent's real metadata readers to a fakecloud.Instance in memory.
package fakeidentity

import (
	awssource "nodeagent/internal/metadata/aws/source"
	gcesource "nodeagent/internal/metadata/gce/source"
	"nodeagent/internal/metadata/service"
	"nodeagent/test/fakecloud"
)

// Source stands in for a *metadata.Client, where only the instance's identity is needed.
type Source struct{ identity service.Identity }

// Of returns the source of an instance on AWS or GCE.
func Of(instance *fakecloud.Instance) Source {
	wire := service.NewWire(nil)
	wire.Next = fakecloud.Transport{Handler: instance}
	provider := awssource.Provider()
	if instance.Cloud == fakecloud.GCE {
		provider = gcesource.Provider()
	}
	identity, _ := provider.Open(wire, "").(service.Identity)
	return Source{identity}
}

// Identity returns the instance's identity. It is nil for the zero Source.
func (s Source) Identity() service.Identity { return s.identity }
