apiVersion: v2
name: cache
description: memcached for the gateway
version: 1.0.0
appVersion: "1.6"
