#!/bin/sh
# Runs the memcached operator on a throwaway API server until Ctrl-C. Needs Go, kubectl and Ansible.
set -eu
cd "$(dirname "$0")"
. ../sandbox.sh

export ANSIBLE_GATHERING=explicit
start_operator --osdk-metric-port 0
kubectl apply -f config/samples/sessions.yaml
kubectl wait --for=condition=Successful --timeout=120s -f config/samples/sessions.yaml
kubectl get memcacheds,deployments,services
keep_running
