package cloudconfig

import (
	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/text/problem"
)

// login judges [Global] as OpenStack's client will, which is otherwise seen
// only as a controller that keeps crashing.
type login struct {
	settings
	problems *problem.List
}

// refuse reports at the key, or at the address if the key is not set.
func (l login) refuse(key, reason string) {
	l.problems.Errorf(l.place(key, "auth-url"), "cannot log in to OpenStack: %s", reason)
}

func checkLogin(c *config) {
	l := login{c.sections[sectionID{name: "Global"}], c.problems}
	switch {
	case l.value("use-clouds") == "true": // the rest may be in clouds.yaml
	case !l.has("auth-url"):
		l.refuse("", "there is no address; set OS_AUTH_URL")
	case l.count("application-credential-id", "application-credential-name", "application-credential-secret") > 0:
		l.checkApplicationCredential()
	case l.has("trust-id") && l.count("trustee-id", "trustee-password") == 2:
	case l.count("username", "user-id", "password") == 0:
		l.refuse("", "there are no credentials; set OS_USERNAME and OS_PASSWORD, or OS_APPLICATION_CREDENTIAL_ID and OS_APPLICATION_CREDENTIAL_SECRET")
	default:
		if !l.has("password") {
			l.refuse("username", "the user has no password; set OS_PASSWORD")
		}
		l.checkUser()
		l.checkProject()
	}
}

func (l login) checkApplicationCredential() {
	if l.has("password") {
		l.refuse("password", "the client would use the password, with no project, and not the application credential; remove OS_PASSWORD or the OS_APPLICATION_CREDENTIAL variables")
	}
	if !l.has("application-credential-secret") {
		l.refuse("application-credential-id", "the application credential has no secret; set OS_APPLICATION_CREDENTIAL_SECRET")
	}
	switch {
	case l.has("application-credential-id"):
	case l.has("application-credential-name"):
		// To find a credential's owner the client takes the first way that is complete.
		if !l.has("user-id") && (!l.has("username") || l.domains("user") == 0) {
			l.refuse("application-credential-name", "an application credential given by name needs its user; set OS_USERNAME and OS_USER_DOMAIN_NAME, or OS_USER_ID")
		}
	default:
		l.refuse("application-credential-secret", "the secret belongs to no application credential; set OS_APPLICATION_CREDENTIAL_ID")
	}
}

// domains says in how many ways, by ID and by name, the domain of the "user"
// or the "tenant" is given. The shared domain fills each gap on its own.
func (l login) domains(of string) int {
	return min(l.count(of+"-domain-id", "domain-id"), 1) + min(l.count(of+"-domain-name", "domain-name"), 1)
}

func (l login) checkUser() {
	switch users, domains := l.count("username", "user-id"), l.domains("user"); {
	case users == 0:
		l.refuse("password", "there is no user; set OS_USERNAME")
	case users == 2:
		l.refuse("user-id", "the user is given both by ID and by name; remove OS_USER_ID or OS_USERNAME")
	case l.has("user-id") && domains > 0:
		l.refuse("user-id", "a user given by ID takes no domain; remove the OS_DOMAIN and OS_USER_DOMAIN variables")
	case l.has("username") && domains == 0:
		l.refuse("username", "the user has no domain; set OS_USER_DOMAIN_NAME, OS_DOMAIN_NAME or OS_DOMAIN_ID (the name is often Default)")
	case domains == 2:
		l.refuse("domain-id", "the user's domain is given both by ID (OS_DOMAIN_ID, OS_USER_DOMAIN_ID) and by name (OS_DOMAIN_NAME, OS_USER_DOMAIN_NAME); keep one")
	}
}

// checkProject lets a domain be given twice, as here the client prefers the ID.
func (l login) checkProject() {
	switch {
	case l.count("tenant-id", "trust-id") > 0:
	case !l.has("tenant-name"):
		l.refuse("username", "there is no project; set OS_PROJECT_ID or OS_PROJECT_NAME")
	case l.domains("tenant") == 0:
		l.refuse("tenant-name", "the project has no domain; set OS_PROJECT_DOMAIN_NAME, or give OS_PROJECT_ID")
	}
}

func warnOfUnusedLogin(vars kubeenv.Vars, problems *problem.List) {
	for _, s := range openStack.sources {
		if v := vars[s.name]; v.Given() {
			problems.Warnf(v.Place, "has no effect without OS_AUTH_URL; set that to have %s written", openStack.path)
			return
		}
	}
}
