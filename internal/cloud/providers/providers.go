// Package providers picks the APIs of the cloud that an instance runs on. It sends nothing itself.
package providers

import (
	"net/http"

	"nodeagent/internal/cloud"
	"nodeagent/internal/cloud/aws"
	"nodeagent/internal/cloud/gce"
	"nodeagent/internal/metadata/service"
)

// Open returns the APIs that an identity can use, reached through a client from cloud.NewClient.
// The Provider is empty if identity is nil.
func Open(identity service.Identity, client *http.Client) cloud.Provider {
	switch identity := identity.(type) {
	case aws.Identity:
		return aws.New(identity, client)
	case gce.Identity:
		return gce.New(identity, client)
	}
	return cloud.Provider{}
}
