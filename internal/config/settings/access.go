package settings

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/text/tree"
)

var auditLevels = []string{"None", "Metadata", "Request", "RequestResponse"}

// laidOver merges an addition into a document. It keeps the rules and issuers of both, with the base's first.
func laidOver(base, more tree.Tree) tree.Tree {
	all := tree.Tree{}
	tree.Merge(all, base)
	tree.Merge(all, more)
	for _, list := range []string{"rules", "jwt"} {
		if items := slices.Concat(tree.Get[[]any](base, list), tree.Get[[]any](more, list)); len(items) > 0 {
			all[list] = items
		}
	}
	return all
}

func (r *resolver) readAuditPolicy(v kubeenv.Var) error {
	policy, err := r.document(v, kube.AuditSchema)
	r.Control.Audit = laidOver(r.Control.Audit, policy)
	errs := []error{err}
	for i, rule := range tree.Items(policy, "rules") {
		if !slices.Contains(auditLevels, tree.Get[string](rule, "level")) {
			errs = append(errs, fmt.Errorf("rules[%d] needs a level, one of %s", i, strings.Join(auditLevels, ", ")))
		}
	}
	return errors.Join(errs...)
}

func (r *resolver) readAuthentication(v kubeenv.Var) error {
	config, err := r.document(v, kube.AuthenticationSchema)
	r.Control.Authentication = laidOver(r.Control.Authentication, config)
	errs := []error{err}
	for i, jwt := range tree.Items(config, "jwt") {
		username := tree.Get[tree.Tree](jwt, "claimMappings", "username")
		_, prefixed := username["prefix"]
		for _, rule := range []struct {
			holds bool
			needs string
		}{
			{strings.HasPrefix(tree.Get[string](jwt, "issuer", "url"), "https://"),
				"an issuer.url that starts with https://"},
			{len(tree.Get[[]any](jwt, "issuer", "audiences")) > 0, "issuer.audiences"},
			{username["expression"] != nil || (username["claim"] != nil && prefixed),
				"claimMappings.username, with a claim and a prefix or with an expression"},
		} {
			if !rule.holds {
				errs = append(errs, fmt.Errorf("jwt[%d] needs %s", i, rule.needs))
			}
		}
	}
	return errors.Join(errs...)
}

// finishAccess reports user flags that override or conflict with the API server's access controls.
func (r *resolver) finishAccess() {
	for _, flag := range r.Flags[kube.APIServer] {
		switch at := r.FlagPlace(flag.Name); {
		case flag.Name == "admission-control-config-file":
			r.Problems.Warnf(at,
				"--%s replaces the agent's file, so Pod Security is not baseline by default unless yours says so",
				flag.Name)
		case r.given("AUDIT_POLICY") && flag.Name == "audit-policy-file":
			r.Problems.Errorf(at, "--%s cannot be given with AUDIT_POLICY; keep one of the two", flag.Name)
		case r.given("AUTHENTICATION_CONFIG") &&
			(strings.HasPrefix(flag.Name, "oidc-") || flag.Name == "authentication-config"):
			r.Problems.Errorf(at, "--%s cannot be given with AUTHENTICATION_CONFIG; keep one of the two", flag.Name)
		}
	}
}

// checkIssuers warns about an OIDC issuer that may be reachable only through the proxy.
func (r *resolver) checkIssuers() {
	if r.Proxy.HTTPS == nil || r.Control.UsesProxy {
		return
	}
	issuers, at := []string{r.Flags[kube.APIServer].Get("oidc-issuer-url", "")}, r.FlagPlace("oidc-issuer-url")
	for _, jwt := range tree.Items(r.Control.Authentication, "jwt") {
		issuer := tree.Get[tree.Tree](jwt, "issuer")
		issuers = append(issuers, cmp.Or(tree.Get[string](issuer, "discoveryURL"), tree.Get[string](issuer, "url")))
		at = r.at("AUTHENTICATION_CONFIG")
	}
	config := httpproxy.Config{HTTPSProxy: r.Proxy.HTTPS.String(), NoProxy: strings.Join(r.Proxy.Exempt, ",")}
	for _, issuer := range issuers {
		if u, err := url.Parse(issuer); err == nil {
			if proxy, _ := config.ProxyFunc()(u); proxy != nil { // the proxy's URL has been checked
				r.Problems.Warnf(at, "the API server does not use HTTPS_PROXY, and may not reach the issuer %s; "+
					"set APISERVER_USES_PROXY: true, or add the issuer to NO_PROXY", u.Host)
			}
		}
	}
}
