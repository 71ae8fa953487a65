from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True
    dependencies = [("smith_django", "0001_initial")]
    operations = [
        migrations.CreateModel(
            name="Entry",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("run", models.ForeignKey("smith_django.run", models.CASCADE, related_name="+")),
                ("text", models.TextField()),
            ],
        ),
    ]
