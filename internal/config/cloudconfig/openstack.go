package cloudconfig

import "strings"

const lbNetworks = "floating-network-id floating-subnet-id floating-subnet floating-subnet-tags network-id subnet-id member-subnet-id"

// openStack holds the keys of the cloud controller manager and of Cinder CSI,
// which share the file.
var openStack = &format{
	path:      "/etc/kubernetes/cloud-config.conf",
	secretKey: "cloud.conf",
	named:     "LoadBalancerClass",
	check:     checkLogin,
	keys: map[string]map[string]kind{
		"Global": section(
			group{address, "auth-url"},
			group{anyText, `region username user-id password tenant-id tenant-name domain-id domain-name
				user-domain-id user-domain-name tenant-domain-id tenant-domain-name trust-id trustee-id trustee-password
				application-credential-id application-credential-name application-credential-secret
				os-endpoint-type ca-file cert-file key-file clouds-file cloud`},
			group{boolean, "tls-insecure use-clouds"},
		),
		"LoadBalancer": section(
			group{anyText, lbNetworks + ` lb-provider lb-method node-selector flavor-id availability-zone
				ingress-hostname-suffix default-tls-container-ref`},
			group{boolean, `enabled create-monitor manage-security-groups internal-lb cascade-delete
				enable-ingress-hostname provider-requires-serial-api-calls`},
			group{count, "monitor-max-retries monitor-max-retries-down max-shared-lb"},
			group{duration, "monitor-delay monitor-timeout"},
			group{oneOf("v2"), "lb-version"},
			group{oneOf("barbican", "external"), "container-store"},
		),
		"LoadBalancerClass": section(group{anyText, lbNetworks}),
		"BlockStorage": section(
			group{count, "node-volume-attach-limit"},
			group{boolean, "rescan-on-resize ignore-volume-az ignore-volume-microversion"},
		),
		"Networking": section(
			group{boolean, "ipv6-support-disabled"},
			group{textList, "public-network-name internal-network-name"},
			group{anyText, "address-sort-order"},
		),
		"Metadata": section(group{searchOrder, "search-order"}, group{duration, "request-timeout"}),
		"Route":    section(group{anyText, "router-id"}),
	},
	sources: []source{
		{"OS_AUTH_URL", "Global", "auth-url", "Keystone's address. With it a master writes cloud-config.conf."},
		{"OS_REGION_NAME", "Global", "region", "The OpenStack region."},
		{"OS_USERNAME", "Global", "username", "The OpenStack user's name."},
		{"OS_USER_ID", "Global", "user-id", "The OpenStack user's ID, in place of a name and a domain."},
		{"OS_PASSWORD", "Global", "password", "The OpenStack user's password. It is never trimmed."},
		{"OS_PROJECT_ID", "Global", "tenant-id", "The OpenStack project's ID."},
		{"OS_TENANT_ID", "Global", "tenant-id", "The old name of OS_PROJECT_ID."},
		{"OS_PROJECT_NAME", "Global", "tenant-name", "The OpenStack project's name."},
		{"OS_TENANT_NAME", "Global", "tenant-name", "The old name of OS_PROJECT_NAME."},
		{"OS_DOMAIN_ID", "Global", "domain-id", "The ID of the domain of both user and project."},
		{"OS_DOMAIN_NAME", "Global", "domain-name", "The name of the domain of both user and project."},
		{"OS_USER_DOMAIN_ID", "Global", "user-domain-id", "The ID of the user's domain."},
		{"OS_USER_DOMAIN_NAME", "Global", "user-domain-name", "The name of the user's domain."},
		{"OS_PROJECT_DOMAIN_ID", "Global", "tenant-domain-id", "The ID of the project's domain."},
		{"OS_PROJECT_DOMAIN_NAME", "Global", "tenant-domain-name", "The name of the project's domain."},
		{"OS_APPLICATION_CREDENTIAL_ID", "Global", "application-credential-id", "An application credential's ID, in place of a user and a project."},
		{"OS_APPLICATION_CREDENTIAL_NAME", "Global", "application-credential-name", "An application credential's name, which also needs its user."},
		{"OS_APPLICATION_CREDENTIAL_SECRET", "Global", "application-credential-secret", "The application credential's secret. It is never trimmed."},
		{"OS_LB_SUBNET_ID", "LoadBalancer", "subnet-id", "The subnet in which load balancers are made."},
		{"OS_LB_FLOATING_NETWORK_ID", "LoadBalancer", "floating-network-id", "The network that gives load balancers their floating addresses."},
	},
}

var searchOrder = kind{want: "configDrive, metadataService or both, joined by a comma", parse: func(s string) (string, bool) {
	return oneOf("configDrive", "metadataService", "configDrive,metadataService", "metadataService,configDrive").parse(strings.ReplaceAll(s, " ", ""))
}}
