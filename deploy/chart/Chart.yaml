apiVersion: v2
name: moorage
description: A scheduler with queues, gangs and policies in Python, beside kube-scheduler
type: application
version: 0.1.0
keywords: [scheduler, batch, gpu]
