// Package client is Truce's adapter for controller-runtime: the manager's client,
// the wrapper of reconcilers, and what Mutate and Apply need of both.
//
// A read goes to the cache, whose informers are views, and is noted as a possible
// base. A write goes through package resolve, and its answer reaches the views at
// the HTTP transport. Everything that the layers tell each other about one call
// travels in one record, the call, which is the context of its requests.
package client
