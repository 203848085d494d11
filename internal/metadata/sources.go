package metadata

import (
	awssource "nodeagent/internal/metadata/aws/source"
	gcesource "nodeagent/internal/metadata/gce/source"
	openstacksource "nodeagent/internal/metadata/openstack/source"
	"nodeagent/internal/metadata/service"
)

// providers is in the order of detection. OpenStack precedes AWS because it
// imitates EC2, and its random UUIDs sometimes look like EC2's.
var providers = []service.Provider{
	gcesource.Provider(),
	openstacksource.Provider(),
	awssource.Provider(),
}
