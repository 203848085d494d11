package openstack

import (
	"slices"
	"strings"

	"nodeagent/internal/config/cloudconfig"
	"nodeagent/internal/plan"
)

const lbNetworks = `floating-network-id floating-subnet-id floating-subnet floating-subnet-tags
	network-id subnet-id member-subnet-id`

// config holds the keys of the cloud controller manager and of Cinder CSI,
// which share the file.
var config = &cloudconfig.Format{
	Cloud:     "OpenStack",
	Path:      plan.ConfigDir + "/cloud-config.conf",
	SecretKey: "cloud.conf",
	Labelled:  "LoadBalancerClass",
	Login:     "OS_AUTH_URL",
	Check:     checkLogin,
	Sections: map[string]cloudconfig.Keys{
		"Global": cloudconfig.Join(
			cloudconfig.URL.Keys("auth-url"),
			cloudconfig.Text.Keys(`region username user-id password tenant-id tenant-name domain-id domain-name
				user-domain-id user-domain-name tenant-domain-id tenant-domain-name trust-id trustee-id trustee-password
				application-credential-id application-credential-name application-credential-secret token
				ca-file cert-file key-file clouds-file cloud`),
			endpointType.Keys("os-endpoint-type"),
			cloudconfig.Boolean.Keys("tls-insecure use-clouds"),
		),
		"LoadBalancer": cloudconfig.Join(
			cloudconfig.Text.Keys(lbNetworks+` lb-provider lb-method node-selector flavor-id availability-zone
				ingress-hostname-suffix default-tls-container-ref`),
			cloudconfig.Boolean.Keys(`enabled create-monitor manage-security-groups internal-lb cascade-delete
				enable-ingress-hostname provider-requires-serial-api-calls`),
			cloudconfig.Count.Keys("monitor-max-retries monitor-max-retries-down max-shared-lb"),
			cloudconfig.Duration.Keys("monitor-delay monitor-timeout"),
			cloudconfig.OneOf("v2").Keys("lb-version"),
			cloudconfig.OneOf("barbican", "external").Keys("container-store"),
		),
		"LoadBalancerClass": cloudconfig.Text.Keys(lbNetworks),
		"BlockStorage": cloudconfig.Join(
			cloudconfig.Count.Keys("node-volume-attach-limit"),
			cloudconfig.Boolean.Keys("rescan-on-resize ignore-volume-az ignore-volume-microversion"),
		),
		"Networking": cloudconfig.Join(
			cloudconfig.Boolean.Keys("ipv6-support-disabled"),
			cloudconfig.Text.Repeated().Keys("public-network-name internal-network-name"),
			cloudconfig.Text.Keys("address-sort-order"),
		),
		"Metadata": cloudconfig.Join(searchOrder.Keys("search-order"), cloudconfig.Duration.Keys("request-timeout")),
		"Route":    cloudconfig.Text.Keys("router-id"),
	},
	Variables: []cloudconfig.Variable{
		{Name: "OS_AUTH_URL", Section: "Global", Key: "auth-url",
			Doc: "Keystone's URL. If it is set, a master writes cloud-config.conf."},
		{Name: "OS_REGION_NAME", Section: "Global", Key: "region", Doc: "The OpenStack region."},
		{Name: "OS_INTERFACE", Section: "Global", Key: "os-endpoint-type",
			Doc: "Which of the catalogue's endpoints to use: public, internal or admin."},
		{Name: "OS_ENDPOINT_TYPE", Section: "Global", Key: "os-endpoint-type", Doc: "The old name of OS_INTERFACE."},
		{Name: "OS_CACERT", Section: "Global", Key: "ca-file",
			Doc: "The path of the CA certificate that verifies OpenStack's API."},
		{Name: "OS_USERNAME", Section: "Global", Key: "username", Doc: "The OpenStack user's name."},
		{Name: "OS_USER_ID", Section: "Global", Key: "user-id",
			Doc: "The OpenStack user's ID, in place of a name and a domain."},
		{Name: "OS_PASSWORD", Section: "Global", Key: "password", Secret: true,
			Doc: "The OpenStack user's password. It is never trimmed."},
		{Name: "OS_PROJECT_ID", Section: "Global", Key: "tenant-id", Doc: "The OpenStack project's ID."},
		{Name: "OS_TENANT_ID", Section: "Global", Key: "tenant-id", Doc: "The old name of OS_PROJECT_ID."},
		{Name: "OS_PROJECT_NAME", Section: "Global", Key: "tenant-name", Doc: "The OpenStack project's name."},
		{Name: "OS_TENANT_NAME", Section: "Global", Key: "tenant-name", Doc: "The old name of OS_PROJECT_NAME."},
		{Name: "OS_DOMAIN_ID", Section: "Global", Key: "domain-id",
			Doc: "The ID of the domain of both user and project."},
		{Name: "OS_DOMAIN_NAME", Section: "Global", Key: "domain-name",
			Doc: "The name of the domain of both user and project."},
		{Name: "OS_USER_DOMAIN_ID", Section: "Global", Key: "user-domain-id", Doc: "The ID of the user's domain."},
		{Name: "OS_USER_DOMAIN_NAME", Section: "Global", Key: "user-domain-name",
			Doc: "The name of the user's domain."},
		{Name: "OS_PROJECT_DOMAIN_ID", Section: "Global", Key: "tenant-domain-id",
			Doc: "The ID of the project's domain."},
		{Name: "OS_PROJECT_DOMAIN_NAME", Section: "Global", Key: "tenant-domain-name",
			Doc: "The name of the project's domain."},
		{Name: "OS_APPLICATION_CREDENTIAL_ID", Section: "Global", Key: "application-credential-id",
			Doc: "An application credential's ID, in place of a user and a project."},
		{Name: "OS_APPLICATION_CREDENTIAL_NAME", Section: "Global", Key: "application-credential-name",
			Doc: "An application credential's name, which also needs its user."},
		{Name: "OS_APPLICATION_CREDENTIAL_SECRET", Section: "Global", Key: "application-credential-secret",
			Secret: true, Doc: "The application credential's secret. It is never trimmed."},
		{Name: "OS_LB_SUBNET_ID", Section: "LoadBalancer", Key: "subnet-id",
			Doc: "The subnet in which load balancers are made."},
		{Name: "OS_LB_FLOATING_NETWORK_ID", Section: "LoadBalancer", Key: "floating-network-id",
			Doc: "The network that gives load balancers their floating addresses."},
	},
}

// endpointType also takes the names that older openrc files have, such as publicURL.
var endpointType = cloudconfig.Kind{
	Want: "public, internal or admin",
	Parse: func(s string) (string, bool) {
		s = strings.TrimSuffix(s, "URL")
		return s, slices.Contains([]string{"public", "internal", "admin"}, s)
	},
}

var searchOrder = cloudconfig.Kind{
	Want: "configDrive, metadataService or both, joined by a comma",
	Parse: func(s string) (string, bool) {
		orders := []string{
			"configDrive", "metadataService", "configDrive,metadataService", "metadataService,configDrive",
		}
		s = strings.ReplaceAll(s, " ", "")
		return s, slices.Contains(orders, s)
	},
}
