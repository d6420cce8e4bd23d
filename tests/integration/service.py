"""A FastAPI application that calls out through each library, with and without its thread pool."""

import os
import threading

import anyio.to_thread
import boto3
import httpx
import requests
from botocore.config import Config
from fastapi import FastAPI

import cachedssl

app = FastAPI()
gate = threading.Event()
aws = boto3.Session("dummy", "dummy", region_name="us-east-1")


def with_boto3(url):
    config = Config(retries={"total_max_attempts": 1})
    client = aws.client("s3", endpoint_url=url, verify=os.environ["SSL_CERT_FILE"], config=config)
    return client.get_object(Bucket="bucket", Key="key")["ResponseMetadata"]["HTTPStatusCode"]


LIBRARIES = {
    "requests": lambda url: requests.get(url, timeout=10).status_code,
    "httpx": lambda url: httpx.get(url, timeout=10).status_code,
    "boto3": with_boto3,
}


@app.get("/sync/{library}")
def call(library: str, url: str):
    try:
        return LIBRARIES[library](url)
    except Exception as error:
        return type(error).__name__


@app.get("/async/{library}")
async def call_in_the_loop(library: str, url: str):
    if library != "httpx":
        return call(library, url)
    try:
        async with httpx.AsyncClient(timeout=10) as client:
            return (await client.get(url)).status_code
    except Exception as error:
        return type(error).__name__


@app.get("/hold")
def hold():
    return gate.wait(100)


@app.get("/release")
async def release():
    gate.set()


@app.get("/state")
async def state():
    free = anyio.to_thread.current_default_thread_limiter().available_tokens
    return {"free threads": free, "loads": cachedssl.report().loads}
