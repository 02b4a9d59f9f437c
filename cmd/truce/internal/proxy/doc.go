// Package proxy stands between a program and the Kubernetes API server, and
// gives it over HTTP what the library gives a Go operator.
//
// [Start] listens on loopback with TLS. Each [Proxy.Grant] is a random token,
// and stands for one program or one run of it. For a grant's requests the proxy
//
//   - holds a write's response until the grant's watches have been passed its
//     event, for at most [Options.Hold];
//   - adds the other writer and the fields to each 409;
//   - keeps or reports the items of a shared list that a patch would erase, and that the
//     grant has not been given, by [Options.Lists];
//   - merges the writes that middleware has marked, by the table of package
//     merge, but never past another write of the same grant;
//   - refuses a later write whose lock only a merge would let pass.
//
// The hold narrows the window in which a cache is stale. It is no guarantee: the
// proxy cannot see when the program has handled an event.
//
// # Extending it
//
// A grant has its own [Middleware], so whatever belongs to one run is simply
// captured by a closure:
//
//	grant := p.Grant(injectOwner(cr), readFromCache)
//	defer grant.Revoke() // the token is dead, and its open requests end
//	err := grant.WriteKubeconfig(path, "run", namespace)
//
// A request passes these layers, and its response passes them in reverse:
//
//	token, body limit → reads are noted → middleware, in order → hold, guard, conflicts, merges → server
//
// Middleware can answer by itself, with [Respond] or by returning an error of
// package apierrors; rewrite [Request.Body] or the URL's query and call next; or
// look at next's response with [ReadBody]. Responses are never compressed. A
// write's response is the final one, after any merge. Objects that middleware
// answers reads with become merge bases like the server's, so they must be whole
// and untransformed. A watch over WebSocket is a plain watch to middleware.
// Other upgrades (exec, port-forward) and requests that are not
// about a resource pass through middleware too.
//
// Nothing is merged unless middleware, such as [MergeUpdates], sets [Request.Mergeable].
// [Grant.ServeOpen] serves a grant without a token. Faults go underneath, by
// wrapping the transport of [Options.Upstream].
package proxy
