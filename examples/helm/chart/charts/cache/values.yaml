image: memcached:1.6-alpine
megabytes: 64
