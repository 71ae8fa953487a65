"""The test gives the database and the model server in the environment. All files go in the working directory."""

import json
import os

SECRET_KEY = "only for tests"
ALLOWED_HOSTS = ["testserver"]
TIME_ZONE = "Asia/Kolkata"  # not UTC, so that a migration that confuses zones shows
ROOT_URLCONF = "shop.urls"
STATIC_URL = "/static/"
DATABASES = {"default": json.loads(os.environ["SHOP_DATABASE"])}
STORAGES = {
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
    "files": {"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": {"location": "files"}},
}

CONTRIB = ["admin", "auth", "contenttypes", "messages", "sessions"]
INSTALLED_APPS = [*(f"django.contrib.{name}" for name in CONTRIB), "smith_django", "shop"]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
PROCESSORS = [
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
    "django.contrib.messages.context_processors.messages",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": PROCESSORS},
    }
]

#: Seconds. No lease or timer ends while the test runs, however slowly; they end when `let_time_pass` says so.
A_WHILE = 400

SMITH = json.loads(os.environ["SHOP_SMITH"]) | {
    "LEASE_SECONDS": A_WHILE,
    "POLL_SECONDS": 0.1,
    "BATCH_SECONDS": 0.05,
    "RATE_LIMITS": {"chat": {"REQUESTS_PER_MINUTE": 60_000}},  # never reached, but its bookings are stored
    "ARTIFACT_STORAGE": "files",
}
