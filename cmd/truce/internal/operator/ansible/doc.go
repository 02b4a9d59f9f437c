// Package ansible runs the role and playbook watches of a watches file.
//
// Each reconcile is one process group of ansible-playbook. An embedded callback
// plugin reports its tasks over a pipe. The run reaches the API server through
// the proxy, with a token that dies with it, and its requests pass these layers:
//
//	secrets are learned → the resource's status patch may merge → the kind is cached and watched → owner marks → cached answers
//
// The proxy sends writes through the manager's own transport, so the cache shows
// them as it shows the operator's.
package ansible
