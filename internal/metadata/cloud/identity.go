package cloud

// IdentityForm describes how a cloud names the role or account that a VM acts as.
type IdentityForm struct {
	// Kind completes the message "is not ...", and Example is a valid name.
	Kind, Example string
	// Canonical returns the spelling in which identities are compared, or "" if the text is not an identity.
	Canonical func(string) string
}
