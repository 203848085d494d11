package openstack

import (
	"nodeagent/internal/config/cloudconfig"
	"nodeagent/internal/text/problem"
)

// login judges [Global] as OpenStack's client will, which is otherwise seen
// only as a controller that keeps crashing.
type login struct {
	cloudconfig.Settings
	problems *problem.List
}

// refuse reports at the key, or at the address if the key is not set.
func (l login) refuse(key, reason string) {
	l.problems.Errorf(l.Place(key, "auth-url"), "cannot log in to OpenStack: %s", reason)
}

func checkLogin(sections cloudconfig.Sections, problems *problem.List) {
	l := login{sections[global], problems}
	switch {
	case l.Value("use-clouds") == "true": // the rest may be in clouds.yaml
	case !l.Has("auth-url"):
		l.refuse("", "there is no address; set OS_AUTH_URL")
	case l.Count("application-credential-id", "application-credential-name", "application-credential-secret") > 0:
		l.checkApplicationCredential()
	case l.Has("token") && l.Count("username", "user-id", "password") == 0:
	case l.Has("trust-id") && l.Count("trustee-id", "trustee-password") == 2:
	case l.Count("username", "user-id", "password") == 0:
		l.refuse("", "there are no credentials; set OS_USERNAME and OS_PASSWORD, "+
			"or OS_APPLICATION_CREDENTIAL_ID and OS_APPLICATION_CREDENTIAL_SECRET")
	default:
		if !l.Has("password") {
			l.refuse("username", "the user has no password; set OS_PASSWORD")
		}
		l.checkUser()
		l.checkProject()
	}
}

func (l login) checkApplicationCredential() {
	if l.Has("password") {
		l.refuse("password",
			"the client would use the password, with no project, and not the application credential; "+
				"remove OS_PASSWORD or the OS_APPLICATION_CREDENTIAL variables")
	}
	if !l.Has("application-credential-secret") {
		l.refuse("application-credential-id",
			"the application credential has no secret; set OS_APPLICATION_CREDENTIAL_SECRET")
	}
	switch {
	case l.Has("application-credential-id"):
	case l.Has("application-credential-name"):
		// To find a credential's owner the client takes the first way that is complete.
		if !l.Has("user-id") && (!l.Has("username") || l.domains("user") == 0) {
			l.refuse("application-credential-name",
				"an application credential given by name needs its user; "+
					"set OS_USERNAME and OS_USER_DOMAIN_NAME, or OS_USER_ID")
		}
	default:
		l.refuse("application-credential-secret",
			"the secret belongs to no application credential; set OS_APPLICATION_CREDENTIAL_ID")
	}
}

// domains says in how many ways, by ID and by name, the domain of the "user"
// or the "tenant" is given. The shared domain fills each gap on its own.
func (l login) domains(of string) int {
	return min(l.Count(of+"-domain-id", "domain-id"), 1) + min(l.Count(of+"-domain-name", "domain-name"), 1)
}

func (l login) checkUser() {
	switch users, domains := l.Count("username", "user-id"), l.domains("user"); {
	case users == 0:
		l.refuse("password", "there is no user; set OS_USERNAME")
	case users == 2:
		l.refuse("user-id", "the user is given both by ID and by name; remove OS_USER_ID or OS_USERNAME")
	case l.Has("user-id") && domains > 0:
		l.refuse("user-id", "a user given by ID takes no domain; remove the OS_DOMAIN and OS_USER_DOMAIN variables")
	case l.Has("username") && domains == 0:
		l.refuse("username", "the user has no domain; "+
			"set OS_USER_DOMAIN_NAME, OS_DOMAIN_NAME or OS_DOMAIN_ID (the name is often Default)")
	case domains == 2:
		l.refuse("domain-id", "the user's domain is given both by ID (OS_DOMAIN_ID, OS_USER_DOMAIN_ID) "+
			"and by name (OS_DOMAIN_NAME, OS_USER_DOMAIN_NAME); keep one")
	}
}

// checkProject lets a domain be given twice, as here the client prefers the ID.
func (l login) checkProject() {
	switch {
	case l.Count("tenant-id", "trust-id") > 0:
	case !l.Has("tenant-name"):
		l.refuse("username", "there is no project; set OS_PROJECT_ID or OS_PROJECT_NAME")
	case l.domains("tenant") == 0:
		l.refuse("tenant-name", "the project has no domain; set OS_PROJECT_DOMAIN_NAME, or give OS_PROJECT_ID")
	}
}
